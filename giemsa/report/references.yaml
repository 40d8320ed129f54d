# What a methods paragraph can cite. Each entry has its authors, title, where it appeared, year, and DOI if it has one.
# A long list of authors ends in "others", as in BibTeX.
adam: [[Kingma D. P., Ba J.], "Adam: a method for stochastic optimization", "arXiv:1412.6980", 2014]
adamw: [[Loshchilov I., Hutter F.], Decoupled weight decay regularization, "arXiv:1711.05101", 2017]
adaboost:
  - [Freund Y., Schapire R. E.]
  - A decision-theoretic generalization of on-line learning and an application to boosting
  - Journal of Computer and System Sciences 55(1), 119-139
  - 1997
  - 10.1006/jcss.1997.1504
bootstrap:
  - [Efron B.]
  - "Bootstrap methods: another look at the jackknife"
  - The Annals of Statistics 7(1), 1-26
  - 1979
  - 10.1214/aos/1176344552
decision_curve:
  - [Vickers A. J., Elkin E. B.]
  - "Decision curve analysis: a novel method for evaluating prediction models"
  - Medical Decision Making 26(6), 565-574
  - 2006
  - 10.1177/0272989X06295361
captum:
  - [Kokhlikyan N., others]
  - "Captum: a unified and generic model interpretability library for PyTorch"
  - "arXiv:2009.07896"
  - 2020
catboost:
  - [Prokhorenkova L., Gusev G., Vorobev A., Dorogush A. V., Gulin A.]
  - "CatBoost: unbiased boosting with categorical features"
  - "arXiv:1706.09516"
  - 2017
decision_curve:
  - [Vickers A. J., Elkin E. B.]
  - "Decision curve analysis: a novel method for evaluating prediction models"
  - Medical Decision Making 26(6), 565-574
  - 2006
  - 10.1177/0272989X06295361
deletion:
  - [Petsiuk V., Das A., Saenko K.]
  - "RISE: randomized input sampling for explanation of black-box models"
  - "arXiv:1806.07421"
  - 2018
gradcam:
  - [Selvaraju R. R., others]
  - "Grad-CAM: visual explanations from deep networks via gradient-based localization"
  - IEEE International Conference on Computer Vision, 618-626
  - 2017
  - 10.1109/ICCV.2017.74
gradcam_plus_plus:
  - [Chattopadhay A., Sarkar A., Howlader P., Balasubramanian V. N.]
  - "Grad-CAM++: generalized gradient-based visual explanations for deep convolutional networks"
  - IEEE Winter Conference on Applications of Computer Vision, 839-847
  - 2018
  - 10.1109/WACV.2018.00097
gradient_boosting:
  - [Friedman J. H.]
  - "Greedy function approximation: a gradient boosting machine"
  - The Annals of Statistics 29(5), 1189-1232
  - 2001
  - 10.1214/aos/1013203451
imagenet:
  - [Deng J., Dong W., Socher R., Li L.-J., Li K., Fei-Fei L.]
  - "ImageNet: a large-scale hierarchical image database"
  - IEEE Conference on Computer Vision and Pattern Recognition, 248-255
  - 2009
  - 10.1109/CVPR.2009.5206848
imblearn:
  - [Lemaître G., Nogueira F., Aridas C. K.]
  - "Imbalanced-learn: a Python toolbox to tackle the curse of imbalanced datasets in machine learning"
  - Journal of Machine Learning Research 18(17), 1-5
  - 2017
inception_resnet:
  - [Szegedy C., Ioffe S., Vanhoucke V., Alemi A.]
  - Inception-v4, Inception-ResNet and the impact of residual connections on learning
  - "arXiv:1602.07261"
  - 2016
inception_v3:
  - [Szegedy C., Vanhoucke V., Ioffe S., Shlens J., Wojna Z.]
  - Rethinking the Inception architecture for computer vision
  - "arXiv:1512.00567"
  - 2015
integrated_gradients: [[Sundararajan M., Taly A., Yan Q.], Axiomatic attribution for deep networks, "arXiv:1703.01365", 2017]
layercam:
  - [Jiang P.-T., Zhang C.-B., Hou Q., Cheng M.-M., Wei Y.]
  - "LayerCAM: exploring hierarchical class activation maps for localization"
  - IEEE Transactions on Image Processing 30, 5875-5888
  - 2021
  - 10.1109/TIP.2021.3089943
lightning: [[Falcon W., others], PyTorch Lightning, Software, 2019, 10.5281/zenodo.3828935]
lime:
  - [Ribeiro M. T., Singh S., Guestrin C.]
  - "“Why should I trust you?”: explaining the predictions of any classifier"
  - ACM SIGKDD International Conference on Knowledge Discovery and Data Mining, 1135-1144
  - 2016
  - 10.1145/2939672.2939778
mobilenetv2:
  - [Sandler M., Howard A., Zhu M., Zhmoginov A., Chen L.-C.]
  - "MobileNetV2: inverted residuals and linear bottlenecks"
  - "arXiv:1801.04381"
  - 2018
nih:
  - [Rajaraman S., others]
  - Pre-trained convolutional neural networks as feature extractors toward improved malaria parasite detection in thin blood smear images
  - PeerJ 6, e4568
  - 2018
  - 10.7717/peerj.4568
one_cycle:
  - [Smith L. N., Topin N.]
  - "Super-convergence: very fast training of neural networks using large learning rates"
  - "arXiv:1708.07120"
  - 2017
platt:
  - [Platt J. C.]
  - Probabilistic outputs for support vector machines and comparisons to regularized likelihood methods
  - Advances in Large Margin Classifiers, MIT Press, 61-74
  - 1999
random_forest: [[Breiman L.], Random forests, "Machine Learning 45(1), 5-32", 2001, "10.1023/A:1010933404324"]
random_search:
  - [Bergstra J., Bengio Y.]
  - Random search for hyper-parameter optimization
  - Journal of Machine Learning Research 13, 281-305
  - 2012
resnet:
  - [He K., Zhang X., Ren S., Sun J.]
  - Deep residual learning for image recognition
  - IEEE Conference on Computer Vision and Pattern Recognition, 770-778
  - 2016
  - 10.1109/CVPR.2016.90
sanity_checks: [[Adebayo J., others], Sanity checks for saliency maps, "arXiv:1810.03292", 2018]
shap: [[Lundberg S. M., Lee S.-I.], A unified approach to interpreting model predictions, "arXiv:1705.07874", 2017]
sklearn:
  - [Pedregosa F., others]
  - "Scikit-learn: machine learning in Python"
  - Journal of Machine Learning Research 12, 2825-2830
  - 2011
smote:
  - [Chawla N. V., Bowyer K. W., Hall L. O., Kegelmeyer W. P.]
  - "SMOTE: synthetic minority over-sampling technique"
  - Journal of Artificial Intelligence Research 16, 321-357
  - 2002
  - 10.1613/jair.953
temperature: [[Guo C., Pleiss G., Sun Y., Weinberger K. Q.], On calibration of modern neural networks, "arXiv:1706.04599", 2017]
timm: [[Wightman R.], PyTorch Image Models, Software, 2019, 10.5281/zenodo.4414861]
torch: [[Paszke A., others], "PyTorch: an imperative style, high-performance deep learning library", "arXiv:1912.01703", 2019]
vgg: [[Simonyan K., Zisserman A.], Very deep convolutional networks for large-scale image recognition, "arXiv:1409.1556", 2014]
vit:
  - [Dosovitskiy A., others]
  - "An image is worth 16x16 words: transformers for image recognition at scale"
  - "arXiv:2010.11929"
  - 2020
wilson:
  - [Wilson E. B.]
  - Probable inference, the law of succession, and statistical inference
  - Journal of the American Statistical Association 22(158), 209-212
  - 1927
  - 10.1080/01621459.1927.10502953
xception: [[Chollet F.], "Xception: deep learning with depthwise separable convolutions", "arXiv:1610.02357", 2016]
xgboost:
  - [Chen T., Guestrin C.]
  - "XGBoost: a scalable tree boosting system"
  - ACM SIGKDD International Conference on Knowledge Discovery and Data Mining, 785-794
  - 2016
  - 10.1145/2939672.2939785
youden: [[Youden W. J.], Index for rating diagnostic tests, "Cancer 3(1), 32-35", 1950]
koopman:
  - [Koopman P. A. R.]
  - Confidence intervals for the ratio of two binomial proportions
  - Biometrics 40(2), 513-517
  - 1984
  - 10.2307/2531405
